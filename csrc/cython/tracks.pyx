"""Tracks, their smoothing filter, and the association of detections with tracks.

Points are complex numbers, in units of the frame's longer side, so that a change of resolution keeps the ids.
"""

cimport cython
from libc.math cimport fabs, log, sqrt

ctypedef double complex Point

cdef enum:  # indices into a face's state vector
    CENTER = 0
    HALF_SIZE = 1  # half of the width and height
    LANDMARKS = 2  # five
    DETAILS = 7  # 68 points, and then the other details
    YAW_AND_PITCH = 75
    ROLL = 76
    EYES = 77  # one entry each, so that a wink moves only one
    MOUTH = 79
    IRISES = 80  # two
    GAZE = 82
    BLENDSHAPES = 83  # 52
    STATE_SIZE = 135

# Smoothing. Lengths are in face sizes.
cdef double BIAS_RATE = 0.35, NOISE_RATE = 0.1  # weights of the newest sample in exponential moving averages
cdef double MAX_NOISE = 0.1  # of one sample
cdef double NOISE_MARGIN = 1.2  # the tolerance over the noise; a bias equal to the tolerance gives a gain of 0.5
cdef double MIN_TOLERANCE = 0.015, MAX_TOLERANCE = 0.04  # the lag stays near half of the tolerance
cdef double SIZE_SCALE = 1.75  # the detected size is noisier, and seldom changes fast
cdef double DETAIL_SCALE = 0.6  # points are less noisy than boxes, and lids and lips move little
cdef double POSE_SCALE = 60, OPENNESS_SCALE = 4  # the equivalent of a face size, in degrees and in openness
cdef double BLENDSHAPE_SCALE = 2
cdef double MIN_GAIN = 0.004
cdef double DEAD_BAND = 0.003  # the mean may drift this far before the output moves

# Association.
cdef double MAX_SIZE_RATIO = 2, MAX_OCCLUDED_SIZE_RATIO = 3
cdef double OCCLUSION_DISTANCE = 1.5, REAPPEARANCE_DISTANCE = 2  # from an occluder, in its face sizes
cdef int PREDICTED_FRAMES_PER_HIT = 3  # the velocity of a short track is unreliable
cdef double MEAN_VELOCITY_RATE = 0.1  # slow, since partial occlusion displaces a track's last boxes
cdef double LOST_COST = 0.25  # a track that was matched on the previous frame has priority
cdef double TENTATIVE_COST = 1.0


cdef inline Point make_point(double x, double y) noexcept:
    cdef Point point
    point.real, point.imag = x, y
    return point


cdef inline double norm(Point z) noexcept:
    return sqrt(z.real * z.real + z.imag * z.imag)


cdef struct Filter:
    Point output, mean, bias, last_sample, last_step
    double gain, noise


cdef Filter make_filter(Point sample) noexcept:
    return Filter(output=sample, mean=sample, bias=0, last_sample=sample, last_step=0, gain=1, noise=MIN_TOLERANCE)


cdef void update_filter(Filter *state, Point sample, double scale) noexcept:
    """An adaptive low-pass filter: a running mean whose gain rises as the residual's bias exceeds the noise.

    Residuals of noise cancel, and those of motion do not. It counts frames, so timestamps do not affect it.
    """
    # The second difference cancels constant velocity, which leaves the noise.
    cdef Point step = sample - state.last_sample
    state.noise += NOISE_RATE * (min(norm(step - state.last_step) / scale, MAX_NOISE) - state.noise)
    state.last_sample, state.last_step = sample, step
    cdef double tolerance = min(max(NOISE_MARGIN * state.noise, MIN_TOLERANCE), MAX_TOLERANCE)

    cdef Point residual = sample - state.mean
    state.bias += BIAS_RATE * (residual - state.bias)
    cdef double ratio = norm(state.bias) / (tolerance * scale)
    cdef double sample_weight = ratio * ratio * ratio * ratio + MIN_GAIN  # the mean has weight 1
    state.gain = max(sample_weight / (1 + sample_weight), state.gain / (1 + state.gain))
    state.mean += state.gain * residual

    cdef Point offset = state.mean - state.output
    cdef double dead_band = DEAD_BAND * scale * (1 - state.gain)
    if norm(offset) > dead_band:
        state.output += offset * (1 - dead_band / norm(offset))


cdef inline double get_size(Point half_size) noexcept:
    return max(half_size.real + half_size.imag, 1e-6)


cdef inline double get_filter_scale(int index, double size) noexcept:
    if index >= GAZE:
        return POSE_SCALE if index == GAZE else BLENDSHAPE_SCALE
    if YAW_AND_PITCH <= index < IRISES:
        return POSE_SCALE if index < EYES else OPENNESS_SCALE
    return size * (DETAIL_SCALE if index >= DETAILS else SIZE_SCALE if index == HALF_SIZE else 1)


@cython.final
cdef class Detection:
    """`faces[index]` as a state vector."""

    cdef readonly object faces
    cdef readonly int index
    cdef readonly double score
    cdef Point state[STATE_SIZE]
    cdef bint has_landmarks, has_details

    cdef bint has_entry(self, int index) noexcept:
        """Details that the model lacks count as present; they stay 0 and are never stored."""
        return index < LANDMARKS or (self.has_landmarks if index < DETAILS else self.has_details)


@cython.final
cdef class FieldViews:
    """Converts between the arrays of a `Faces` and state vectors."""

    cdef float[:, :] boxes, poses, eyes, gazes, blendshapes
    cdef float[:, :, :] landmarks, points, irises
    cdef float[:] mouths
    cdef double unit

    def __init__(self, faces):
        get = faces.fields.get
        self.boxes, self.landmarks, self.points = get("unclipped_boxes"), get("landmarks"), get("points")
        self.poses, self.eyes, self.mouths = get("poses"), get("eyes_open"), get("mouth_open")
        self.irises, self.gazes, self.blendshapes = get("irises"), get("eye_gaze"), get("blendshapes")
        self.unit = max(faces.width, faces.height)

    cdef void load(self, int i, Point *state) noexcept:
        cdef Point low = make_point(self.boxes[i, 0], self.boxes[i, 1])
        cdef Point high = make_point(self.boxes[i, 2], self.boxes[i, 3])
        cdef double scale = 1 / self.unit
        cdef int k
        state[CENTER], state[HALF_SIZE] = (low + high) * (scale / 2), (high - low) * (scale / 2)
        if self.landmarks is not None:
            for k in range(5):
                state[LANDMARKS + k] = make_point(self.landmarks[i, k, 0] * scale, self.landmarks[i, k, 1] * scale)
        if self.points is not None:
            for k in range(68):
                state[DETAILS + k] = make_point(self.points[i, k, 0] * scale, self.points[i, k, 1] * scale)
            state[YAW_AND_PITCH], state[ROLL] = make_point(self.poses[i, 0], self.poses[i, 1]), self.poses[i, 2]
            state[EYES], state[EYES + 1], state[MOUTH] = self.eyes[i, 0], self.eyes[i, 1], self.mouths[i]
        if self.irises is not None:
            for k in range(2):
                state[IRISES + k] = make_point(self.irises[i, k, 0] * scale, self.irises[i, k, 1] * scale)
            state[GAZE] = make_point(self.gazes[i, 0], self.gazes[i, 1])
        if self.blendshapes is not None:
            for k in range(STATE_SIZE - BLENDSHAPES):
                state[BLENDSHAPES + k] = self.blendshapes[i, k]

    cdef void store(self, int i, const Filter *filters) noexcept:
        cdef Point low = (filters[CENTER].output - filters[HALF_SIZE].output) * self.unit
        cdef Point high = (filters[CENTER].output + filters[HALF_SIZE].output) * self.unit, point
        cdef int k
        self.boxes[i, 0], self.boxes[i, 1], self.boxes[i, 2], self.boxes[i, 3] = low.real, low.imag, high.real, high.imag
        if self.landmarks is not None:
            for k in range(5):
                point = filters[LANDMARKS + k].output
                self.landmarks[i, k, 0], self.landmarks[i, k, 1] = point.real * self.unit, point.imag * self.unit
        if self.points is not None:
            for k in range(68):
                point = filters[DETAILS + k].output
                self.points[i, k, 0], self.points[i, k, 1] = point.real * self.unit, point.imag * self.unit
            point = filters[YAW_AND_PITCH].output
            self.poses[i, 0], self.poses[i, 1], self.poses[i, 2] = point.real, point.imag, filters[ROLL].output.real
            self.eyes[i, 0], self.eyes[i, 1] = filters[EYES].output.real, filters[EYES + 1].output.real
            self.mouths[i] = filters[MOUTH].output.real
        if self.irises is not None:
            for k in range(2):
                point = filters[IRISES + k].output
                self.irises[i, k, 0], self.irises[i, k, 1] = point.real * self.unit, point.imag * self.unit
            self.gazes[i, 0], self.gazes[i, 1] = filters[GAZE].output.real, filters[GAZE].output.imag
        if self.blendshapes is not None:
            for k in range(STATE_SIZE - BLENDSHAPES):
                self.blendshapes[i, k] = filters[BLENDSHAPES + k].output.real


cpdef list make_detections(faces):
    cdef FieldViews views = FieldViews(faces)
    cdef Detection detection
    detections = []
    for index, score in enumerate(faces.scores.tolist()):
        detection = Detection()
        detection.faces, detection.index, detection.score = faces, index, score
        detection.has_landmarks, detection.has_details = views.landmarks is not None, views.points is not None
        views.load(index, detection.state)
        detections.append(detection)
    return detections


@cython.final
cdef class Track:
    cdef public long long id  # 0 while it is tentative
    cdef public double last_seen
    cdef readonly double first_seen
    cdef readonly long long hits, misses  # matched frames in all; consecutive unmatched frames
    cdef readonly Detection detection  # the latest
    cdef public object appearance
    cdef readonly bint is_ambiguous  # it had several candidates on the last frame
    cdef Track occluder  # the track beside which this one was lost
    cdef Point velocity, mean_velocity  # per frame
    cdef Filter filters[STATE_SIZE]

    def __init__(self, Detection detection not None, double now):
        self.first_seen = self.last_seen = now
        self.hits, self.detection = 1, detection
        cdef int index
        for index in range(STATE_SIZE):
            self.filters[index] = make_filter(detection.state[index])

    @property
    def points(self):
        """Smoothed: the center, half the width and height, and any landmarks."""
        return [self.filters[index].output for index in range(DETAILS) if self.detection.has_entry(index)]

    @property
    def size(self):
        """The mean of the smoothed width and height."""
        return get_size(self.filters[HALF_SIZE].output)

    cdef void update(self, Detection detection, double now) noexcept:
        cdef double size = get_size(detection.state[HALF_SIZE])
        cdef int index
        for index in range(STATE_SIZE):
            if not detection.has_entry(index):
                continue
            if self.detection.has_entry(index):
                update_filter(&self.filters[index], detection.state[index], get_filter_scale(index, size))
            else:  # a fallback model may have no landmarks
                self.filters[index] = make_filter(detection.state[index])
        cdef Point step = (detection.state[CENTER] - self.detection.state[CENTER]) / <double> (self.misses + 1)
        self.velocity = (self.velocity + step) / 2
        self.mean_velocity += max(MEAN_VELOCITY_RATE, 1.0 / self.hits) * (step - self.mean_velocity)
        self.detection, self.last_seen = detection, now
        self.hits, self.misses, self.occluder = self.hits + 1, 0, None

    cdef double get_distance(self, Detection detection) noexcept:
        """From the last position, in this track's face sizes."""
        return norm(detection.state[CENTER] - self.detection.state[CENTER]) / get_size(self.filters[HALF_SIZE].output)

    cdef double compute_cost(self, Detection detection, double max_distance) noexcept:
        """The cost of a match by position and size, or -1 if gating rules it out."""
        cdef double size = get_size(self.filters[HALF_SIZE].output), max_size_ratio = MAX_SIZE_RATIO
        cdef Point offset = detection.state[CENTER] - self.detection.state[CENTER]
        cdef Point path = self.velocity
        if self.misses:
            path = self.mean_velocity * <double> min(self.misses + 1, PREDICTED_FRAMES_PER_HIT * self.hits)
        # The face may have stopped anywhere on its predicted path.
        cdef double progress = (offset * path.conjugate()).real / max(norm(path) * norm(path), 1e-12)
        cdef bint is_near = norm(offset - path * min(max(progress, 0.0), 1.0)) < max_distance * size
        # An occluded face may reappear on any side of its occluder, and its last box was truncated.
        if self.occluder is not None and not self.occluder.misses:
            is_near = is_near or self.occluder.get_distance(detection) < REAPPEARANCE_DISTANCE
            max_size_ratio = MAX_OCCLUDED_SIZE_RATIO
        if not is_near:
            return -1
        cdef double size_change = fabs(log(get_size(detection.state[HALF_SIZE]) / size))
        if not size_change < log(max_size_ratio):
            return -1
        cdef double distance = min(norm(offset - path) / size, max_distance)
        return distance + size_change + LOST_COST * (self.misses > 0) + TENTATIVE_COST * (self.id == 0)

    cdef void mark_missed(self, matched_tracks):
        cdef Track other
        self.misses += 1
        if self.id and self.misses == 1:
            for other in matched_tracks:
                if other.id and other.get_distance(self.detection) < OCCLUSION_DISTANCE:
                    self.occluder = other


cpdef dict associate(list tracks, list detections, double max_distance=1, compare_appearance=None):
    """Greedy assignment by increasing cost. Returns the track of each matched detection, by the detection's index.

    `max_distance` is in face sizes, from a track's predicted path. `compare_appearance(track, detection)` is an
    additional cost, which is computed only where the track or the detection has several candidates.
    """
    cdef Track track
    cdef Py_ssize_t track_index, index
    cdef double cost
    candidates, track_counts, detection_counts = [], [0] * len(tracks), [0] * len(detections)
    for track_index, track in enumerate(tracks):
        for index, detection in enumerate(detections):
            cost = track.compute_cost(detection, max_distance)
            if cost >= 0:
                candidates.append([cost, track_index, index])
                track_counts[track_index] += 1
                detection_counts[index] += 1
        track.is_ambiguous = track_counts[track_index] > 1
    for candidate in candidates:
        _, track_index, index = candidate
        if compare_appearance and (track_counts[track_index] > 1 or detection_counts[index] > 1):
            candidate[0] += compare_appearance(tracks[track_index], detections[index])
    matches, matched_tracks = {}, set()
    for _, track_index, index in sorted(candidates):
        if index not in matches and track_index not in matched_tracks:
            matches[index] = tracks[track_index]
            matched_tracks.add(track_index)
    return matches


def update_tracks(list tracks not None, faces, double now, compare_appearance=None):
    """Advance `tracks` by one frame, and append a tentative track for each unmatched face. Returns each face's track."""
    cdef Track track
    detections = make_detections(faces)
    matches = associate(tracks, detections, 1, compare_appearance)
    for track in set(tracks).difference(matches.values()):
        track.mark_missed(matches.values())
    for index, detection in enumerate(detections):
        if index in matches:
            track = matches[index]
            track.update(detection, now)
        else:
            matches[index] = Track(detection, now)
            tracks.append(matches[index])
    return [matches[index] for index in range(len(detections))]


def write_smoothed(list tracks not None, faces):
    """Overwrite the fields of `faces`, one for each track, with the filters' outputs."""
    cdef FieldViews views = FieldViews(faces)
    cdef Track track
    for index, track in enumerate(tracks):
        views.store(index, track.filters)
