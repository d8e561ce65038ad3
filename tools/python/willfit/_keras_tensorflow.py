"""Lets TensorFlow's own functions take Keras 3's symbolic tensors, as they took Keras 2's."""

import contextlib
import importlib
import sys
from collections.abc import Iterator
from typing import Any
from unittest import mock


def symbolic_call(keras: Any, name: str, results: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Adds an operation of the class `name` to the graph. `results` are its new tensors."""
    members = {"compute_output_spec": lambda *_, **__: results, "__module__": "keras.ops"}
    return type(name, (keras.Operation,), members)().symbolic_call(*args, **kwargs)


@contextlib.contextmanager
def symbolic_tensorflow(keras: Any) -> Iterator[None]:
    """A function of TensorFlow's that fails on its arguments offers them to its dispatchers."""
    if keras.backend.backend() != "tensorflow":
        yield
        return
    dispatch = importlib.import_module("tensorflow.python.util.dispatch")
    with mock.patch.object(dispatch, "_GLOBAL_DISPATCHERS", [Dispatcher(keras, dispatch)]):
        yield


class Dispatcher:
    def __init__(self, keras: Any, dispatch: Any) -> None:
        self.keras = keras
        self.declined = dispatch.OpDispatcher.NOT_SUPPORTED
        self.tf = sys.modules["tensorflow"]
        self.exports = importlib.import_module("tensorflow.python.util.tf_export")

    def handle(self, function: Any, args: Any, kwargs: Any) -> Any:
        keras = self.keras
        leaves = self.tf.nest.flatten([args, kwargs])
        tensors = [each for each in leaves if isinstance(each, keras.KerasTensor)]
        path = self.exports.get_canonical_name_for_symbol(function) or function.__name__
        name = path.rpartition(".")[2]
        # The caller of a conversion wants a tensor of TensorFlow's, and is offered to us next.
        if not tensors or (name == "convert_to_tensor" and self.is_inside_function()):
            return self.declined
        if name == "shape":
            if None in tensors[0].shape:
                raise ValueError("a size is open")
            return tuple(tensors[0].shape)
        results = self.infer(function, args, kwargs)
        args, kwargs = self.tf.nest.map_structure(self.plain, (args, kwargs))
        return symbolic_call(keras, name, results, *args, **kwargs)

    @staticmethod
    def is_inside_function() -> bool:
        """Whether TensorFlow's own code asked for the conversion, and not the model's."""
        frame: Any = sys._getframe(2)
        while frame.f_globals["__name__"].startswith("tensorflow.python.util."):
            frame = frame.f_back
        return bool(frame.f_globals["__name__"].startswith("tensorflow."))

    def infer(self, function: Any, args: Any, kwargs: Any) -> Any:
        """Calls the function in a graph that is never run."""
        tf, keras = self.tf, self.keras

        def stand_in(item: Any) -> Any:
            is_symbolic = isinstance(item, keras.KerasTensor)
            return tf.compat.v1.placeholder(item.dtype, item.shape) if is_symbolic else item

        with tf.__internal__.FuncGraph("shapes").as_default():
            args, kwargs = tf.nest.map_structure(stand_in, (args, kwargs))
            results = function(*args, **kwargs)
        return tf.nest.map_structure(
            lambda each: keras.KerasTensor(tuple(each.shape), each.dtype.name), results
        )

    def plain(self, item: Any) -> Any:
        """Dtypes, and tensors that hold a number or a shape, as Python's values."""
        if isinstance(item, self.tf.DType):
            return item.name
        if isinstance(item, self.tf.TensorShape):
            return item.as_list()
        if isinstance(item, self.tf.Tensor) and (
            item.shape.rank == 0
            or (item.shape.rank == 1 and item.dtype.is_integer and len(item) < 9)
        ):
            return item.numpy().tolist()
        return item
