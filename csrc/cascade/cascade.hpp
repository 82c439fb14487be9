// The cascade, from pixels to faces. In dffdm/_detection/cascade, reference.py is the specification, and planning.py
// and settings.py document the structs of the same names.
#pragma once

#include <optional>

#include "cascade/detection_network.hpp"

namespace dffdm {

struct ProposalPass {
  DetectionNetwork network;
  Region region, valid_region;
  float min_size, max_size;
};

struct Calibration {
  float network_weight, previous_weight, size_weight, resolution_weight, bias, max_score;
};

struct RefinementStage {
  float context, min_score, accept_score, large_face_ratio, max_min_score_gain, match_iou, score_weight, box_weight,
      score_ramp, box_ramp;
  std::optional<Calibration> calibration;
};

struct RefinementPass {
  DetectionNetwork network;
  RefinementStage stage;
  int max_candidates;
};

struct NmsSettings {
  float iou_threshold, vote_iou, vote_power, containment_threshold, outer_accept_score;
};

struct CascadePlan {
  int width, height;
  std::vector<ProposalPass> proposal_passes;
  std::vector<RefinementPass> refinement_passes;
  std::optional<Calibration> calibration;
  NmsSettings nms;
  float min_proposal_score, threshold, min_size;
  int max_faces;
};

// Defined in suppression.pyx.
struct NmsFunctions {
  int (*weighted_nms)(const ScoredBox* boxes, int count, float iou_threshold, float vote_iou, float vote_power,
                      ScoredBox* merged, int* clusters, float* weights);
  int (*containment_nms)(const ScoredBox* boxes, int count, float iou_threshold, float containment_threshold,
                         float outer_accept_score, int* kept_indices);
};

// For images of one size. Immutable, and so thread-safe.
class Cascade {
 public:
  Cascade(CascadePlan plan, int isa, NmsFunctions nms_functions);

  Faces propose(const ImageView& image) const;
  Faces refine(const ImageView& image, Faces candidates) const;
  Faces suppress(Faces candidates) const;

  const CascadePlan plan;

 private:
  Faces apply_weighted_nms(const Faces& candidates) const;
  bool is_reportable(const Face& face) const;
  bool is_uncertain(const Face& face, const RefinementStage& stage) const;
  void refine_face(Face& face, const RefinementPass& pass, const ImageView& image) const;

  int isa_;
  NmsFunctions nms_functions_;
  std::vector<Resampler> resamplers_;  // one for each proposal pass
};

}  // namespace dffdm
