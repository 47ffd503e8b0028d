"""The values that a lookup makes, and what stands in for those that a store lacks."""

from duetime.config.pipeline_settings import FeatureSettings
from duetime.pipelines.defaults import rows_of
from duetime.pipelines.step import Value
from duetime.tensors import TensorSpec


class Layout:
    def __init__(self, stage: str, settings: FeatureSettings, default: object) -> None:
        specs = self.specs = {name: TensorSpec(name, *each) for name, each in settings.fields.items()}
        self.numbers = [
            name for name, spec in specs.items() if (spec.datatype, spec.shape) == ("FP32", (-1,))
        ]
        """The plain FP32 fields, which are the columns of `slot`. The others have slots of their own."""
        self.others = [name for name in specs if name not in self.numbers]
        self.slot = f"\nfields of {stage}"  # no value can have this name, nor a ranking's index
        columns = {name: column for column, name in enumerate(self.numbers)}
        self.values = [
            Value(spec, self.slot, columns[name]) if name in columns else Value(spec, name)
            for name, spec in specs.items()
        ]
        self.missing = rows_of(settings.missing, specs, "missing", whole=False)
        self.default = None if default is None else rows_of(default, specs, "default")
