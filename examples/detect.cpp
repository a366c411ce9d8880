// Prints the faces in a binary PPM picture, with a detector from `milliface export --format c`.
//
//   milliface export milli --format c -o build
//   c++ -O2 -Ibuild examples/detect.cpp build/milliface.o -o build/detect
//   build/detect < picture.ppm
#include <cstdio>

#include "milliface.h"

constexpr int most_faces = 1024;

static uint8_t pixels[MILLIFACE_HEIGHT][MILLIFACE_WIDTH][3];
static uint8_t workspace[MILLIFACE_WORKSPACE_BYTES];
static milliface_face faces[most_faces];

int main() {
    int width = 0, height = 0, white = 0;
    if (std::scanf("P6 %5d %5d %5d", &width, &height, &white) != 3 || std::getchar() == EOF || white != 255 ||
        width != MILLIFACE_WIDTH || height != MILLIFACE_HEIGHT || std::fread(pixels, sizeof pixels, 1, stdin) != 1) {
        std::fprintf(stderr, "expected an 8-bit binary PPM of %dx%d on standard input\n", MILLIFACE_WIDTH,
                     MILLIFACE_HEIGHT);
        return 1;
    }
    const ptrdiff_t count = milliface_detect(&pixels[0][0][0], sizeof pixels[0], MILLIFACE_RGB, MILLIFACE_THRESHOLD,
                                             workspace, faces, most_faces);
    for (ptrdiff_t index = 0; index < count; ++index) {  // A line each: the score, the box, the landmarks.
        std::printf("%.6f", faces[index].score);
        for (float edge : faces[index].box) std::printf(" %.4f", edge);
        for (const float *point : faces[index].landmarks) std::printf(" %.4f %.4f", point[0], point[1]);
        std::printf("\n");
    }
}
