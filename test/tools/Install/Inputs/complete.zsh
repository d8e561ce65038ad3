# Prints what zsh offers at the end of each line of standard input: complete.zsh COMPLETION
# Completion runs only in an interactive shell, so one is started on a terminal of its own.
zmodload zsh/zpty
mkdir -p .functions && cp $1 .functions/_willfit
cat > .setup <<'SETUP'
fpath=($PWD/.functions $fpath)
autoload -U compinit && compinit -u -D
compadd() {
  [[ -z ${@[(r)-[ADO]]} ]] || { builtin compadd "$@"; return }
  local -a found
  builtin compadd -O found "$@"
  print -rl -- $found >> .found
  builtin compadd "$@"
}
finish() { zle kill-whole-line; print "FINI""SHED" }
zle -N finish && bindkey -e '^X' finish
SETUP
zpty shell zsh -f -i
zpty -w shell 'source ./.setup; print "REA""DY"'
zpty -r shell output '*READY*'
while IFS= read -r line; do
  : > .found
  zpty -w -n shell "$line"$'\t\C-X'
  zpty -r shell output '*FINISHED*'
  print -r -- "$line=> $(grep . .found | sort -u | paste -s -d ' ');"
done
zpty -d shell
