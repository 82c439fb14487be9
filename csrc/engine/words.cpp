#include "engine/words.hpp"

#include <algorithm>
#include <numeric>

namespace dffdm {
namespace {

constexpr int kMostLoad = 128;   // times the largest input, 255, this still fits a signed lane
constexpr int kCandidates = 32;  // that are tried as a word's partners; more find little

// For each lane, the sum of its positive weights and that of its negative ones.
using Loads = std::vector<uint8_t>;

// Looks among the `candidates` words up to `last` for `wanted` that fit beside total[0], and moves them to that end.
// The totals after it are scratch.
bool find_partners(const std::vector<Loads>& loads, Loads* total, int wanted, int* last, int candidates) {
  if (!wanted) return true;
  const size_t length = total->size();
  for (int i = 0; i + wanted <= candidates; ++i) {
    const uint8_t *before = total[0].data(), *added = loads[last[-i]].data();
    uint8_t *after = total[1].data(), most = 0;
    for (size_t k = 0; k < length; ++k) most = std::max(most, after[k] = before[k] + added[k]);
    if (most > kMostLoad || !find_partners(loads, total + 1, wanted - 1, last - i - 1, candidates - i - 1)) continue;
    std::rotate(last - i - wanted + 1, last - i + 1, last + 1);
    return true;
  }
  return false;
}

}  // namespace

WordGroups group_words(const int8_t* weights, int words, int length) {
  std::vector<Loads> loads(words, Loads(length)), totals(4, Loads(length));
  std::vector<uint8_t> heaviest(words);
  for (int word = 0; word < words; ++word, weights += length) {
    uint8_t *load = loads[word].data(), most = 0;
    for (int k = 0; k < length; k += 2) {
      load[k] = std::max<int8_t>(weights[k], 0) + std::max<int8_t>(weights[k + 1], 0);
      load[k + 1] = load[k] - weights[k] - weights[k + 1];
    }
    for (int k = 0; k < length; ++k) most = std::max(most, load[k]);
    heaviest[word] = most;
  }
  std::vector<int> left(words), order;
  std::iota(left.begin(), left.end(), 0);
  // The heaviest words choose first, while the most partners are left.
  const auto take_groups = [&](int size) {
    std::stable_sort(left.begin(), left.end(), [&](int a, int b) { return heaviest[a] < heaviest[b]; });
    std::vector<int> alone;
    int count = 0;
    while (!left.empty()) {
      const int others = left.size() - 1;
      totals[0] = loads[left.back()];
      const bool found =
          others && find_partners(loads, totals.data(), size - 1, &left[others - 1], std::min(others, kCandidates));
      for (int i = found ? size : 1; i > 0; --i, left.pop_back()) (found ? order : alone).push_back(left.back());
      count += found;
    }
    left = alone;
    return count;
  };
  const int quads = take_groups(4), pairs = take_groups(2);
  order.insert(order.end(), left.begin(), left.end());
  return {order, quads, pairs};
}

}  // namespace dffdm
