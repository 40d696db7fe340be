"""An embedding. A gate compares too few to be worth loading numpy for."""

import math
import operator


class Vector(list[float]):
    came_as_base64 = False

    @property
    def length(self) -> float:
        return math.hypot(*self)

    def distance(self, other: "Vector") -> float:
        """One less the cosine. Vectors of different widths have nothing in common."""
        if len(self) != len(other) or not (lengths := self.length * other.length):
            return 1.0
        return max(0.0, 1 - math.fsum(map(operator.mul, self, other)) / lengths)

    def scaled_to(self, length: float) -> "Vector":
        factor = length / (self.length or 1)
        return Vector(value * factor for value in self)
