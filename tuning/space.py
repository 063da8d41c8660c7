"""From the space in the settings to the recipes of trials."""

from typing import Any

from pydantic import ValidationError

from captioning.errors import ReelcapError
from captioning.model.config import NO_ATTENTION
from captioning.model.plugin import attention_class
from captioning.settings import describe_error
from training.recipe import Recipe
from tuning.config import Range, TuneConfig

Point = dict[str, Any]  # values by setting, such as {"model.order": "S-C-T"}


class Space:
    def __init__(self, recipe: Recipe, config: TuneConfig) -> None:
        self.recipe = recipe
        self.values = {
            name: self._checked(name, values) for name, values in config.space.items() if values is not None
        }
        if not self.values:
            raise ReelcapError("tune.space leaves nothing to search; use `reelcap train`")
        self.own = self.point_of(recipe)

    def point_of(self, recipe: Recipe) -> Point:
        return {name: _value_of(recipe, name) for name in self.values}

    def first_points(self, regions: int) -> list[Point]:
        """The recipe's own settings, then each other order with those, so that orders are compared fairly."""
        orders = self.values.get("model.order")
        points = (
            [self.own | {"model.order": order} for order in orders]
            if isinstance(orders, list)
            else [self.own]
        )
        distinct: dict[str, Point] = {}
        for point in points:
            distinct.setdefault(self.recipe_at(point, regions).model.order, point)
        return list(distinct.values())

    def within_ranges(self, point: Point) -> Point:
        """What the sampler is told of a point that may lie outside the space, as the recipe's own can."""
        ranges = {name: values for name, values in self.values.items() if isinstance(values, Range)}
        return point | {
            name: min(max(point[name] or 0, span.low), span.high) for name, span in ranges.items()
        }

    def recipe_at(self, point: Point, regions: int) -> Recipe:
        """Where there are no regions to attend to, an order loses its spatial attention."""
        recipe = self._with(point)
        if regions > 1 and recipe.model.encoder == "none":
            return recipe
        order = "-".join("T" if name == "ST" else name for name in recipe.model.attentions if name != "S")
        return self._with(point | {"model.order": order or NO_ATTENTION})

    def _with(self, point: Point) -> Recipe:
        sections = self.recipe.model_dump()
        for name, value in point.items():
            section, _, key = name.partition(".")
            if section not in ("model", "train"):
                raise ReelcapError(
                    f"tune.space has {name}, but trials differ only in model and train settings"
                )
            sections[section][key] = value
        try:
            return Recipe.model_validate(sections)
        except ValidationError as error:
            raise ReelcapError(f"in tune.space, {describe_error(error, Recipe)}") from error

    def _checked(self, name: str, values: list[Any] | Range) -> list[Any] | Range:
        recipes = [
            self._with({name: value})
            for value in ([values.low, values.high] if isinstance(values, Range) else values)
        ]
        for recipe in recipes:
            for attention in recipe.model.attentions:
                attention_class(attention)
        typed = [_value_of(recipe, name) for recipe in recipes]
        if isinstance(values, Range):
            return Range(low=typed[0], high=typed[1], log=values.log)
        return list(dict.fromkeys([_value_of(self.recipe, name), *typed]))


def _value_of(recipe: Recipe, name: str) -> Any:
    section, _, key = name.partition(".")
    return getattr(getattr(recipe, section), key)
