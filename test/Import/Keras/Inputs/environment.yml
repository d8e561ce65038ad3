name: willfit-tensorflow
channels: [conda-forge]
dependencies: [python=3.12, tensorflow-cpu=2.19, keras=3.15]
