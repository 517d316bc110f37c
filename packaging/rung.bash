# Bash completion for rung. The flags come from the binary's own help.
_rung() {
  local word=${COMP_WORDS[COMP_CWORD]} command=() choices
  case ${COMP_WORDS[1]} in
    migrate | inspect) command=("${COMP_WORDS[1]}") ;;
    snapshot | backup) command=("${COMP_WORDS[@]:1:2}") ;;
  esac
  if [[ $word == -* ]]; then
    choices=$("$1" "${command[@]}" --help 2>&1 | grep -oE -e '--[a-z][a-z0-9-]+' | sort -u)
  elif ((COMP_CWORD == 1)); then
    choices='migrate inspect snapshot backup'
  elif ((COMP_CWORD == 2)) && [[ ${COMP_WORDS[1]} == snapshot ]]; then
    choices='save status restore'
  elif ((COMP_CWORD == 2)) && [[ ${COMP_WORDS[1]} == backup ]]; then
    choices='keygen list verify'
  fi
  COMPREPLY=($(compgen -W "$choices" -- "$word"))
}
complete -o default -F _rung rung
