"""Every function by its name."""

from capi_sync.gotemplate.functions import (
    built_in,
    json_text,
    letter_case,
    lists,
    numbers,
    patterns,
    text,
    versions,
)

FUNCTIONS = {
    name: function
    for kind in (built_in, json_text, letter_case, lists, numbers, patterns, text, versions)
    for name, function in kind.FUNCTIONS.items()
}
CALLABLE = FUNCTIONS | versions.VERSION_METHODS
