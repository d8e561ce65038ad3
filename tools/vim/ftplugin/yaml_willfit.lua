require("willfit").attach_for_recipes()
