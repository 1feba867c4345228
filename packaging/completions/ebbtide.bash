eval "$(ebbtide completions bash)"
