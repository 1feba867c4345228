#compdef ebbtide
eval "$(ebbtide completions zsh)"
_ebbtide "$@"
