"""Target selection with hysteresis."""

from collections.abc import Callable

from dffdm._native.tracks import Track

SIZE_MARGIN = 1.25  # how much larger than the target a candidate must be
SWITCH_DELAY = 0.3  # seconds for which the policy must prefer the same candidate
LOST_TIMEOUT = 0.7  # seconds for which a lost target is preferred to the visible tracks

type Policy = Callable[[Track, list[Track]], Track]  # from the target and the visible tracks to the preferred track


def select_largest(target: Track, visible: list[Track]) -> Track:
    candidate = max(visible, key=lambda track: track.size)
    return candidate if candidate.size > SIZE_MARGIN * target.size else target


class TargetSelector:
    """Debounces a policy."""

    def __init__(self) -> None:
        self.target: Track | None = None
        self._candidate: Track | None = None
        self._candidate_since = 0.0

    def update(self, policy: Policy, tracks: list[Track], visible: list[Track], now: float) -> Track | None:
        target = self.target if self.target in tracks else None
        if target is not None and target.misses and visible:
            # A track that starts as the target is lost indicates a jump or a cut, so the target will not return.
            is_replaced = any(track.hits == target.misses and track.first_seen > target.last_seen for track in visible)
            if is_replaced or now - target.last_seen > LOST_TIMEOUT:
                target = None
        if target is None:
            target = self._candidate = max(visible, key=lambda track: track.size, default=None)
        elif visible:
            candidate = policy(target, visible)
            if candidate is not self._candidate:
                self._candidate, self._candidate_since = candidate, now
            elif now - self._candidate_since >= SWITCH_DELAY:
                target = candidate
        self.target = target
        return target
