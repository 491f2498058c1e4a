"""Every change to a JSON Schema that an upstream needs. No property is lost, and no `$ref` is expanded."""

from streamfsm.request.schemas.adapting import SchemaRules, adapt_schemas, object_schema
from streamfsm.request.schemas.walking import rewrite

__all__ = ["SchemaRules", "adapt_schemas", "object_schema", "rewrite"]
