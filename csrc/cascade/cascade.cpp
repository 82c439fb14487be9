#include "cascade/cascade.hpp"

namespace dffdm {
namespace {

// As in settings.py.
constexpr float kMinCandidateScore = 0.004f, kMaxCalibratedScore = 0.9999f, kMaxSizeRatio = 4, kFullResolution = 64;

bool contains(const Region& region, Point point) {
  return point.real() >= region.left && point.real() <= region.right && point.imag() >= region.top &&
         point.imag() <= region.bottom;
}

float compute_logit(float score) {
  score = std::clamp(score, kMinCandidateScore, kMaxCalibratedScore);
  return std::log(score / (1 - score));
}

float calibrate_score(const Calibration& calibration, float score, float previous, float size, float min_size) {
  float logit = calibration.bias;
  logit += calibration.network_weight * compute_logit(score);
  logit += calibration.previous_weight * compute_logit(previous);
  logit += calibration.size_weight * std::log(std::min(size / min_size, kMaxSizeRatio));
  logit += calibration.resolution_weight * std::log(std::min(size / kFullResolution, 1.0f));
  return std::min(1 / (1 + std::exp(-logit)), calibration.max_score);
}

// `refined` is 0 if the stage found no matching face.
float combine_scores(float previous, float refined, float size, float min_size, const RefinementStage& stage) {
  if (stage.calibration) return calibrate_score(*stage.calibration, refined, previous, size, min_size);
  const float weight = stage.score_weight * std::min((stage.accept_score - previous) / stage.score_ramp, 1.0f);
  return previous * (1 - weight) + refined * weight;
}

}  // namespace

Cascade::Cascade(CascadePlan source, int isa, NmsFunctions nms_functions)
    : plan(std::move(source)), isa_(isa), nms_functions_(nms_functions) {
  for (const ProposalPass& pass : plan.proposal_passes)
    resamplers_.emplace_back(isa, plan.width, plan.height, pass.region, pass.network.width, pass.network.height, true);
}

Faces Cascade::propose(const ImageView& image) const {
  Faces candidates;
  for (size_t i = 0; i < resamplers_.size(); ++i) {
    const ProposalPass& pass = plan.proposal_passes[i];
    for (const Face& face : pass.network.detect(resamplers_[i].resize(image), pass.region, plan.min_proposal_score)) {
      const float size = face.longer_side();
      if (size >= pass.min_size && size <= pass.max_size && contains(pass.valid_region, face.center()))
        candidates.push_back(face);
    }
  }
  candidates = apply_weighted_nms(candidates);
  std::erase_if(candidates, [this](const Face& face) { return !is_reportable(face); });
  if (plan.calibration)
    for (Face& face : candidates)
      face.score = calibrate_score(*plan.calibration, face.score, 0.5f, face.longer_side(), plan.min_size);
  return candidates;
}

Faces Cascade::refine(const ImageView& image, Faces candidates) const {
  for (const RefinementPass& pass : plan.refinement_passes) {
    int count = 0;
    for (Face& face : candidates)
      if (is_uncertain(face, pass.stage) && count++ < pass.max_candidates) refine_face(face, pass, image);
  }
  return candidates;
}

Faces Cascade::suppress(Faces candidates) const {
  std::erase_if(candidates,
                [this](const Face& face) { return !(face.score >= plan.threshold && is_reportable(face)); });
  const std::vector<ScoredBox> boxes(candidates.begin(), candidates.end());
  std::vector<int> kept_indices(boxes.size());
  const int kept_count =
      nms_functions_.containment_nms(boxes.data(), boxes.size(), plan.nms.iou_threshold, plan.nms.containment_threshold,
                                     plan.nms.outer_accept_score, kept_indices.data());
  Faces faces;
  for (int i = 0; i < std::min(kept_count, plan.max_faces); ++i) faces.push_back(candidates[kept_indices[i]]);
  return faces;
}

Faces Cascade::apply_weighted_nms(const Faces& candidates) const {
  const std::vector<ScoredBox> boxes(candidates.begin(), candidates.end());
  std::vector<ScoredBox> merged(boxes.size());
  std::vector<int> clusters(boxes.size());
  std::vector<float> weights(boxes.size());
  Faces faces(nms_functions_.weighted_nms(boxes.data(), boxes.size(), plan.nms.iou_threshold, plan.nms.vote_iou,
                                          plan.nms.vote_power, merged.data(), clusters.data(), weights.data()));
  for (size_t i = 0; i < faces.size(); ++i) faces[i] = {merged[i]};
  for (size_t i = 0; i < candidates.size(); ++i)
    for (int k = 0; k < kLandmarkCount && weights[i] > 0; ++k)
      faces[clusters[i]].landmarks[k] += weights[i] * candidates[i].landmarks[k];
  return faces;
}

bool Cascade::is_reportable(const Face& face) const {
  return face.longer_side() >= plan.min_size && face.max.real() > 1 && face.max.imag() > 1 &&
         face.min.real() < plan.width - 1 && face.min.imag() < plan.height - 1;
}

bool Cascade::is_uncertain(const Face& face, const RefinementStage& stage) const {
  const float relative_size = face.longer_side() / (stage.large_face_ratio * plan.min_size);
  const float min_score = stage.min_score * std::clamp(relative_size, 1.0f, stage.max_min_score_gain);
  return face.score >= min_score && face.score < stage.accept_score;
}

void Cascade::refine_face(Face& face, const RefinementPass& pass, const ImageView& image) const {
  const DetectionNetwork& network = pass.network;
  const RefinementStage& stage = pass.stage;
  const float size = face.longer_side();
  const double x = face.center().real(), y = face.center().imag();
  const double radius = std::max(size * stage.context / 2, 1.0f);
  const Region crop = {x - radius, y - radius, x + radius, y + radius};
  const Resampler resampler(isa_, plan.width, plan.height, crop, network.width, network.height, true);
  const Faces detections = apply_weighted_nms(network.detect(resampler.resize(image), crop, kMinCandidateScore));
  const auto match =
      std::ranges::find_if(detections, [&](const Face& other) { return compute_iou(face, other) > stage.match_iou; });

  const bool matched = match != detections.end();
  if (matched) {
    const float weight = stage.box_weight * std::min((stage.accept_score - face.score) / stage.box_ramp, 1.0f);
    const auto interpolate = [=](Point& point, Point target) { point += (target - point) * weight; };
    interpolate(face.min, match->min);
    interpolate(face.max, match->max);
    for (int k = 0; network.has_landmarks && k < kLandmarkCount; ++k)
      interpolate(face.landmarks[k], match->landmarks[k]);
  }
  face.score = combine_scores(face.score, matched ? match->score : 0, size, plan.min_size, stage);
}

}  // namespace dffdm
