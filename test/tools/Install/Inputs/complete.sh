# Prints what bash offers at the end of each line of standard input: complete.sh COMPLETION
# shellcheck source=/dev/null
source "$1"
COMP_WORDBREAKS=$' \t\n"\'><=;|&(:'
while IFS= read -r COMP_LINE; do
  COMP_POINT=${#COMP_LINE}
  _willfit
  echo "$COMP_LINE=> $(printf '%s\n' "${COMPREPLY[@]}" | sort | paste -s -d ' ');"
done
