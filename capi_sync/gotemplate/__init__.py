"""Go's text/template and Sprig's functions, with a bound on their work. Pure."""
