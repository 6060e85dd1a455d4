"""Queries on the diagnostics of a `Results`, a `Status` or a plain list."""


def list_codes(source):
    """List the code of each diagnostic, in order."""
    return [diagnostic.code for diagnostic in _get_diagnostics(source)]


def list_parameters(source, code):
    """List the parameters of each diagnostic with this code."""
    return [diagnostic.parameters for diagnostic in _get_diagnostics(source) if diagnostic.code == code]


def has_diagnostic(source, code, **expected):
    """Return whether a diagnostic has this code and the `expected` values for the named parameters."""
    return any(
        all(parameters[name] == value for name, value in expected.items())
        for parameters in list_parameters(source, code)
    )


def _get_diagnostics(source):
    return source if isinstance(source, list) else source.diagnostics
