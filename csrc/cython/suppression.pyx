"""Non-maximum suppression. In Python, scored boxes are an (N, 5) array of x1, y1, x2, y2 and the score."""

import numpy as np

from libc.math cimport INFINITY, isnan, powf
from libcpp.algorithm cimport lower_bound, sort
from libcpp.utility cimport pair
from libcpp.vector cimport vector

cdef extern from "cascade/face.hpp" namespace "dffdm":
    cdef cppclass ScoredBox  # has the memory layout of Box

cdef struct Box:
    float left, top, right, bottom, score


cdef inline float compute_area(const Box& box) noexcept nogil:
    return max(box.right - box.left, <float>0) * max(box.bottom - box.top, <float>0)


cdef inline float compute_intersection(const Box& a, const Box& b) noexcept nogil:
    cdef float width = min(a.right, b.right) - max(a.left, b.left), height = min(a.bottom, b.bottom) - max(a.top, b.top)
    return width * height if width > 0 and height > 0 else 0


cdef inline float compute_iou(const Box& a, const Box& b) noexcept nogil:
    cdef float intersection = compute_intersection(a, b)
    return intersection / (compute_area(a) + compute_area(b) - intersection) if intersection > 0 else 0


cdef const Box* view_boxes(const float[:, ::1] scored) except? NULL:
    if scored.shape[1] != 5:
        raise ValueError("each box needs four sides and a score")
    return <const Box*>&scored[0, 0] if scored.shape[0] else NULL


cdef vector[int] sort_by_score(const Box* boxes, int count) noexcept nogil:
    """Best first, ties in input order. A box whose score or top is NaN has no rank."""
    cdef vector[pair[float, int]] keys
    cdef vector[int] ranked
    cdef int i
    for i in range(count):
        if not (isnan(boxes[i].score) or isnan(boxes[i].top)):
            keys.push_back(pair[float, int](-boxes[i].score, i))
    sort(keys.begin(), keys.end())
    for i in range(<int>keys.size()):
        ranked.push_back(keys[i].second)
    return ranked


cdef vector[int] run_greedy_nms(const Box* boxes, int count, float iou_threshold, int* clusters) noexcept nogil:
    """The kept indices, best first. `clusters[i]` becomes the position among them of box i's suppressor, or -1."""
    cdef vector[int] ranked = sort_by_score(boxes, count), kept
    cdef vector[pair[float, int]] by_top
    cdef float min_top
    cdef size_t position
    cdef int i, j
    for i in range(count):
        clusters[i] = -1
    for i in ranked:
        by_top.push_back(pair[float, int](boxes[i].top, i))
    sort(by_top.begin(), by_top.end())
    for i in ranked:
        if clusters[i] >= 0:
            continue
        clusters[i] = kept.size()
        kept.push_back(i)
        # A box that starts higher than this is too tall to reach the IoU, so a crowd is searched one band at a time.
        min_top = boxes[i].bottom - (boxes[i].bottom - boxes[i].top) / iou_threshold if iou_threshold > 0 else -INFINITY
        position = lower_bound(by_top.begin(), by_top.end(), pair[float, int](min_top, 0)) - by_top.begin()
        while position < by_top.size() and by_top[position].first < boxes[i].bottom:
            j = by_top[position].second
            position += 1
            if clusters[j] < 0 and compute_iou(boxes[i], boxes[j]) > iou_threshold:
                clusters[j] = clusters[i]
    return kept


cdef api int run_weighted_nms(
    const ScoredBox* source, int count, float iou_threshold, float vote_iou, float vote_power,
    ScoredBox* merged, int* clusters, float* weights,
) noexcept nogil:
    """Write each cluster's weighted mean and return their count. Box i has `weights[i]` in `merged[clusters[i]]`."""
    cdef const Box* boxes = <const Box*>source
    cdef Box* out = <Box*>merged
    cdef vector[int] kept = run_greedy_nms(boxes, count, iou_threshold, clusters)
    cdef vector[float] totals = vector[float](kept.size(), 1)
    cdef Box* mean
    cdef float ratio
    cdef bint is_suppressed
    cdef int i
    for i in range(<int>kept.size()):
        out[i] = boxes[kept[i]]
    for i in range(count):
        weights[i] = clusters[i] >= 0 and kept[clusters[i]] == i
        is_suppressed = clusters[i] >= 0 and not weights[i]
        if is_suppressed and boxes[i].score > 0 and compute_iou(boxes[i], boxes[kept[clusters[i]]]) > vote_iou:
            mean, ratio = out + clusters[i], boxes[i].score / out[clusters[i]].score
            weights[i] = powf(ratio, vote_power)
            totals[clusters[i]] += weights[i]
            ratio = weights[i] / totals[clusters[i]]
            mean.left += (boxes[i].left - mean.left) * ratio
            mean.top += (boxes[i].top - mean.top) * ratio
            mean.right += (boxes[i].right - mean.right) * ratio
            mean.bottom += (boxes[i].bottom - mean.bottom) * ratio
    for i in range(count):
        if weights[i]:
            weights[i] /= totals[clusters[i]]
    return kept.size()


cdef api int run_containment_nms(
    const ScoredBox* source, int count, float iou_threshold, float containment_threshold, float outer_accept_score,
    int* out,
) noexcept nogil:
    """Write the kept indices to `out` and return their count."""
    cdef const Box* boxes = <const Box*>source
    cdef vector[int] kept = run_greedy_nms(boxes, count, iou_threshold, out)
    cdef vector[char] suppressed = vector[char](kept.size())
    cdef Box better, worse
    cdef float better_area, worse_area, max_intersection
    cdef int i, j, written = 0
    for i in range(<int>kept.size()):
        better = boxes[kept[i]]
        for j in range(i + 1, <int>kept.size() if containment_threshold < 1 else 0):
            if suppressed[i]:
                break
            worse = boxes[kept[j]]
            better_area, worse_area = compute_area(better), compute_area(worse)
            max_intersection = containment_threshold * min(better_area, worse_area)
            if not suppressed[j] and compute_intersection(better, worse) > max_intersection:
                suppressed[i if worse_area > better_area and worse.score >= outer_accept_score else j] = True
        if not suppressed[i]:
            out[written] = kept[i]
            written += 1
    return written


def apply_nms(
    const float[:, ::1] scored, float iou_threshold, float containment_threshold=1, float outer_accept_score=np.inf
):
    """The indices kept by greedy NMS and then containment NMS, best first.

    iou_threshold: a box is suppressed when its IoU with a better kept box is above this.
    containment_threshold: two boxes are one face if more than this fraction of one is inside the other; 1 disables it.
    outer_accept_score: the score from which the outer of those two wins, even against a better inner one.
    """
    cdef const Box* boxes = view_boxes(scored)
    cdef int count = scored.shape[0]
    cdef int[::1] kept = np.empty(count + 1, np.intc)
    with nogil:
        count = run_containment_nms(
            <const ScoredBox*>boxes, count, iou_threshold, containment_threshold, outer_accept_score, &kept[0]
        )
    return np.asarray(kept[:count])


def apply_weighted_nms(const float[:, ::1] scored, float iou_threshold, float vote_iou, float vote_power):
    """Weighted NMS: each kept box becomes the weighted mean of the boxes whose IoU with it is above `vote_iou`.

    The weights are the scores to a `vote_power`, and a score becomes that root of their sum. The result is unsorted.
    """
    cdef const Box* boxes = view_boxes(scored)
    cdef int i, kept, count = scored.shape[0]
    cdef float[:, ::1] out = np.empty((count + 1, 5), np.float32)
    cdef vector[int] clusters = vector[int](count)
    cdef vector[float] weights = vector[float](count), largest = vector[float](count)
    with nogil:
        kept = run_weighted_nms(
            <const ScoredBox*>boxes, count, iou_threshold, vote_iou, vote_power,
            <ScoredBox*>&out[0, 0], clusters.data(), weights.data(),
        )
        for i in range(count):
            if weights[i]:
                largest[clusters[i]] = max(largest[clusters[i]], weights[i])
        for i in range(kept):
            out[i, 4] /= powf(largest[i], 1 / vote_power)
    return np.asarray(out[:kept])


def apply_two_stage_nms(
    const float[:, ::1] scored, float iou_threshold, float score_margin, float containment, float size_margin
):
    """The paper's suppression. Returns the kept boxes, best first.

    By score: a kept box suppresses one with an IoU above `iou_threshold` that scores lower by over `score_margin`.
    By size: a kept box suppresses one that lies in it by over `containment` and scores at most `size_margin` more.
    """
    cdef const Box* boxes = view_boxes(scored)
    cdef vector[int] ranked = sort_by_score(boxes, scored.shape[0])
    cdef int i, j, count = ranked.size()
    cdef vector[char] suppressed = vector[char](count)
    cdef vector[pair[float, int]] by_size
    cdef Box first, second
    with nogil:
        for i in range(count):
            if suppressed[i]:
                continue
            first = boxes[ranked[i]]
            by_size.push_back(pair[float, int](-compute_area(first), i))
            for j in range(i + 1, count):
                second = boxes[ranked[j]]
                if first.score - second.score > score_margin and compute_iou(first, second) > iou_threshold:
                    suppressed[j] = True
        sort(by_size.begin(), by_size.end())
        for i in range(<int>by_size.size()):
            if suppressed[by_size[i].second]:
                continue
            first = boxes[ranked[by_size[i].second]]
            for j in range(i + 1, <int>by_size.size()):
                second = boxes[ranked[by_size[j].second]]
                if second.score - first.score > size_margin:
                    continue
                if compute_intersection(first, second) > containment * compute_area(second):
                    suppressed[by_size[j].second] = True
    return np.asarray(scored)[[ranked[i] for i in range(count) if not suppressed[i]]]
