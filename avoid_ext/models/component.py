"""A module that can describe itself, so that a model file holds all that decides its scores."""

from collections.abc import Mapping
from typing import Any, ClassVar, Self, dataclass_transform, get_origin

from torch import Tensor, nn

TYPES: dict[str, type["Component"]] = {}


@dataclass_transform(eq_default=False, kw_only_default=True)
class Component(nn.Module):
    """Declares its fields by annotations, as a dataclass does, and is saved under `type_name`.

    A field is a tensor, a component, an `nn.ModuleList` of components, a network that the model
    shares (a VAE or a backbone), or a JSON value. A default serves new components only: a file
    gives every field, so changing a default changes no saved model.
    """

    type_name: ClassVar[str]
    field_names: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls, type_name: str | None = None) -> None:
        origins: dict[str, Any] = {name: get_origin(x) for name, x in cls.__annotations__.items()}
        cls.field_names += tuple(name for name in origins if origins[name] is not ClassVar)
        if type_name:
            cls.type_name, TYPES[type_name] = type_name, cls

    def __init__(self, **values: Any) -> None:
        super().__init__()
        for name in self.field_names:
            value = values.pop(name) if name in values else getattr(type(self), name)
            if isinstance(value, Tensor):
                stored = value.float() if value.is_floating_point() else value
                self.register_buffer(name, stored.contiguous())
            else:
                setattr(self, name, value)
        if values:
            raise TypeError(f"{type(self).__name__} has no field {', '.join(values)}")

    def changed(self, **values: Any) -> Self:
        """A new component, which shares the other fields."""
        return type(self)(**self.fields() | values)

    def fields(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.field_names}


def describe(value: Any, path: str, tensors: dict[str, Tensor]) -> Any:
    """`value` as JSON. Its tensors go into `tensors`, under names that start with `path`."""
    if isinstance(value, Tensor):
        tensors[path] = value
        return {"tensor": path}
    if isinstance(value, Component):
        fields = value.fields()
        config = {name: describe(fields[name], f"{path}.{name}", tensors) for name in fields}
        return {"type": value.type_name, "config": config}
    if isinstance(value, nn.ModuleList):
        parts = [describe(part, f"{path}.{index}", tensors) for index, part in enumerate(value)]
        return {"components": parts}
    if isinstance(value, nn.Module):
        return {"network": path.rpartition(".")[2]}
    return value


def rebuild(described: Any, tensors: Mapping[str, Tensor], networks: Mapping[str, Any]) -> Any:
    """The inverse of `describe`."""
    match described:
        case {"tensor": name}:
            return tensors[name]
        case {"network": name}:
            return networks[name]
        case {"components": parts}:
            return nn.ModuleList(rebuild(part, tensors, networks) for part in parts)
        case {"type": name, "config": config}:
            if name not in TYPES:
                raise LookupError(f"it needs a component of type {name!r}, which is not installed")
            fields = TYPES[name].field_names
            return TYPES[name](**{key: rebuild(config[key], tensors, networks) for key in fields})
        case list():
            return tuple(described)
    return described
