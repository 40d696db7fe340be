"""An embedding. A gate compares too few to be worth loading numpy for."""

import base64
import math
import operator
import struct


class Vector(list[float]):
    came_as_base64 = False

    @classmethod
    def of_base64(cls, text: str) -> "Vector":
        """Decode little-endian float32, as clients do. Invalid text gives an empty vector."""
        try:
            vector = cls(value for (value,) in struct.iter_unpack("<f", base64.b64decode(text)))
        except (ValueError, struct.error):
            return cls()
        vector.came_as_base64 = True
        return vector

    def as_base64(self) -> str:
        return base64.b64encode(struct.pack(f"<{len(self)}f", *self)).decode()

    @property
    def length(self) -> float:
        return math.hypot(*self)

    def distance(self, other: "Vector") -> float:
        """Return one minus the cosine. Vectors of different widths have nothing in common."""
        if len(self) != len(other) or not (lengths := self.length * other.length):
            return 1.0
        return max(0.0, 1 - math.fsum(map(operator.mul, self, other)) / lengths)

    def scaled_to(self, length: float) -> "Vector":
        factor = length / (self.length or 1)
        return Vector(value * factor for value in self)
