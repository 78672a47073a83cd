"""The Jinja templates of the report's page."""

from functools import cache

import jinja2


@cache
def get_template(name: str) -> jinja2.Template:
    """Return a template of this package, with HTML escaping on."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("analysis"),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    return environment.get_template(name)
