ebbtide completions fish | source
