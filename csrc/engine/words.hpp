// Which byte products may be summed in 16 bits. Without a dot-product instruction, widening a sum costs as much as a
// multiplication, so the words of a panel are put in groups that are widened once.
#pragma once

#include <cstdint>
#include <vector>

namespace dffdm {

struct WordGroups {
  std::vector<int> order;  // the quads, then the pairs, then the words that stand alone
  int quads, pairs;
};

// `weights` has a row of `length` bytes for each word. Two neighbouring bytes share a 16-bit lane. No input can
// overflow a group's sums.
WordGroups group_words(const int8_t* weights, int words, int length);

}  // namespace dffdm
