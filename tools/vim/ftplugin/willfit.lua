require("willfit").attach()
