// Reads images of 64 numbers from 0 to 1, classifies them as one batch, and prints each digit and its
// probability.
//
//     c++ -std=c++17 classify.cpp -Ibuild -Lbuild -ldigits -o build/classify
//     LD_LIBRARY_PATH=build build/classify < build/samples.txt

#include <algorithm>
#include <iomanip>
#include <iostream>
#include <iterator>
#include <vector>

#include "digits.h"

constexpr int pixels = 64, digits = 10;

// A vector of these has the alignment that a workspace needs.
struct alignas(64) Line {
    char bytes[64];
};

int main() {
    const std::vector<float> images(std::istream_iterator<float>(std::cin), {});
    const int64_t batch = images.size() / pixels;
    if (batch == 0) return 0;

    std::vector<float> probabilities(batch * digits);
    std::vector<Line> workspace(digits_workspace_bytes(batch) / sizeof(Line) + 1);
    if (int32_t status = digits_run(images.data(), probabilities.data(), batch, workspace.data())) {
        std::cerr << "digits_run returned " << status << '\n';
        return 1;
    }
    std::cout << std::fixed << std::setprecision(5);
    for (auto row = probabilities.begin(); row != probabilities.end(); row += digits) {
        const auto best = std::max_element(row, row + digits);
        std::cout << best - row << ' ' << *best << '\n';
    }
}
