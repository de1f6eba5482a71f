"""A mypy plugin: our controllers and webhooks use only the framework members that are public.

An import contract covers the names. This covers their members and keyword arguments, which takes
the types that mypy has worked out.
"""

import re
from functools import partial
from pathlib import Path

from mypy.plugin import AttributeContext, Plugin
from mypy.types import get_proper_type

FRAMEWORK = re.compile(r"capi_sync\.(kube|runtime)\.(?!backoff|failures)")
BUILT_ON_IT = re.compile(r"capi_sync/(controllers|webhooks)/(?!survey)")

_PINNED = (Path(__file__).parents[1] / "unit/public_api.txt").read_text()
PUBLIC = {
    name: set(re.findall(r"\w+", parameters))
    for name, parameters in re.findall(r"(?m)^capi_sync\.([\w.]+)(.*)", _PINNED)
}
# Members of what a pinned member returns, whose classes have no public name.
PUBLIC |= {name: set() for name in ("Metrics.registry", "Unparsable.reason", "UserInfo.username")}


def _check(member, context):
    if BUILT_ON_IT.search(Path(context.api.path).as_posix()):
        names = [member]
        if hasattr(context, "type"):
            owner = get_proper_type(getattr(context.type, "items", [context.type])[0])  # A union.
            names = [f"{each.name}.{member}" for each in owner.type.mro]
        pinned = next((name for name in names if name in PUBLIC), None)
        keywords = {name for each in getattr(context, "arg_names", ()) for name in each if name}
        if pinned is None:
            context.api.fail(f"{names[0]} is not in public_api.txt", context.context)
        elif private := sorted(keywords - PUBLIC[pinned]):
            context.api.fail(f"{pinned}({private[0]}=) is not in public_api.txt", context.context)
    if isinstance(context, AttributeContext):
        return context.default_attr_type
    return context.default_return_type


class BackDoors(Plugin):
    def get_function_hook(self, fullname):
        name = fullname.rpartition(".")[2]
        if FRAMEWORK.match(fullname) and not name.startswith("__"):
            return partial(_check, name)
        return None

    get_attribute_hook = get_method_hook = get_function_hook

    def report_config_data(self, context):
        return _PINNED


def plugin(version):
    return BackDoors
