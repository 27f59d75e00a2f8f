# Completion for bash. The words come from the command's own help; anything else is a file.
_tenon() {
    local words= current=${COMP_WORDS[COMP_CWORD]} previous=${COMP_WORDS[COMP_CWORD - 1]}
    if ((COMP_CWORD == 1)); then
        words=$("$1" --help | awk '/^  [a-z]/ { print $1 }')
    elif [[ $previous == --target ]]; then
        words=$("$1" targets | awk '{ print $1 }')
    elif [[ $previous == --after ]]; then
        words=$("$1" passes | awk '{ print $1 }')
    else # the options, or the choices of the one before
        words=$("$1" "${COMP_WORDS[1]}" --help 2>/dev/null | awk -v first="${current:0:1}" -v previous="$previous" '
            first == "-" && /^  -/ { print $1 }
            $1 == previous && gsub(/\|/, " ", $2) { print $2 }')
    fi
    mapfile -t COMPREPLY < <(compgen -W "$words" -- "$current")
}
complete -o default -F _tenon tenon
