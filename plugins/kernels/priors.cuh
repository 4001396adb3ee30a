// Writes SSD's priors: the same boxes around every cell of a map, and their variances.
#pragma once

#include "kernels/box_coding.cuh"

namespace detectd {

constexpr int kMostPriors = 128;

// One map's priors, in units of the input's size.
struct PriorGrid {
    int width, height;
    float2 step;
    float offset;
    bool clip;
    float4 variances;
    int per_cell = 0;
    float2 sizes[kMostPriors] = {};

    void add(double box_width, double box_height) {
        require(per_cell < kMostPriors, "a cell has more than ", kMostPriors, " boxes");
        sizes[per_cell++] = make_float2(box_width, box_height);
    }
    __host__ __device__ int count() const { return width * height * per_cell; }
};

inline Attribute variances_attribute() {
    return reals("variances", "Of x, y, width and height.").otherwise(0.1, 0.1, 0.2, 0.2);
}

// Fills `priors` [1,2,B,4] from box `first` on.
void launch_priors(const PriorGrid& grid, const Tensor& priors, int first, cudaStream_t stream);

}  // namespace detectd
