// Drives the Verilated `System` for simulator.py, and plays the flash, the host, the serial line and the sensor.

#include <algorithm>
#include <cstdint>
#include <deque>
#include <random>
#include <vector>

#include "Vsystem.h"
#if VM_TRACE
#include "verilated_vcd_c.h"
#endif

namespace {

// These mirror `Channel` and `Setting` in simulator.py.
enum Channel { HOST, RX, RAW, RESULTS, STARTS, TX, VIDEO, CHANNELS };
enum Setting { RESET, UNSENT, GAPS, STALLS, DIVISOR, CAMERA_RATE, FLASH_OFFSET, FLASH_LAG, SETTINGS };

constexpr uint64_t POLITE = uint64_t{1} << 63;  // On a host's word: hold it back until the core is waiting.
constexpr uint64_t FIRST_PIXEL = uint64_t{3} << 36;
constexpr int RESULT_BITS = 20, STATUS_FIELD = 15;

// Answers Fast Read Quad Output only. Data appears a whole cycle, and `lag` more, after the falling edge.
struct Flash {
    std::vector<uint8_t> bytes;
    uint32_t command = 0;
    uint64_t clocks = 0;
    bool was_high = false;
    uint8_t next = 15;
    uint64_t sent = 0;

    uint8_t step(bool select, bool clock, bool bit, uint64_t offset, uint64_t lag) {
        sent = sent << 4 | next;
        if (!select) {
            clocks = 0;
            next = 15;
        } else if (clock && !was_high) {
            if (clocks++ < 32) command = command << 1 | bit;
        } else if (!clock && was_high && clocks >= 40 && command >> 24 == 0x6B) {
            const uint64_t nibble = clocks - 40, at = (command & 0xFFFFFF) + nibble / 2 - offset;
            next = at < bytes.size() ? bytes[at] >> (nibble % 2 ? 0 : 4) & 15 : 15;
        }
        was_high = clock;
        return sent >> 4 * lag & 15;
    }
};

struct Bench {
    VerilatedContext context;
    Vsystem top{&context};
#if VM_TRACE
    VerilatedVcdC trace;
#endif
    Flash flash;
    std::deque<uint64_t> queues[CHANNELS];
    uint64_t settings[SETTINGS] = {};
    std::minstd_rand random;
    uint64_t cycle = 0, camera_phase = 0, rx_time = 0, tx_time = 0, tx_byte = 0;

    bool chance(Setting percent) { return settings[percent] && random() % 100 < settings[percent]; }

    void settle([[maybe_unused]] int picoseconds) {
        top.eval();
#if VM_TRACE
        if (trace.isOpen()) trace.dump(cycle * 8000 + picoseconds);
#endif
    }

    void serial() {
        const uint64_t divisor = settings[DIVISOR];
        top.rx = queues[RX].empty() || (queues[RX].front() << 1 | 0x200) >> rx_time / divisor & 1;
        if (!queues[RX].empty() && ++rx_time == 10 * divisor) {
            rx_time = 0;
            queues[RX].pop_front();
        }
        if (!tx_time && (top.tx || top.rst)) return;
        if (tx_time % divisor == divisor / 2) tx_byte = tx_byte >> 1 | uint64_t{top.tx} << 9;
        if (tx_time++ == 9 * divisor + divisor / 2) {
            queues[TX].push_back(tx_byte >> 1 & 255);
            tx_time = 0;
        }
    }

    // The sensor's clock runs only while it has samples, at `CAMERA_RATE` percent of the core's.
    void camera() {
        if (queues[RAW].empty()) return;
        for (camera_phase += settings[CAMERA_RATE]; camera_phase >= 100 && !queues[RAW].empty(); camera_phase -= 100) {
            top.raw = queues[RAW].front();
            queues[RAW].pop_front();
            for (const int level : {0, 1}) {
                top.camera_clk = level;
                top.eval();
            }
            queues[VIDEO].push_back(top.video);
        }
    }

    // Returns whether a frame's status came out.
    bool tick() {
        auto& host = queues[HOST];
        top.rst = top.camera_rst = settings[RESET];
        top.unsent = settings[UNSENT];
        top.results___05Fready = !chance(STALLS);
        top.flash___05Fi = flash.step(
            top.flash___05Fselect, top.flash___05Fclock, top.flash___05Fo & top.flash___05Foe & 1,
            settings[FLASH_OFFSET], settings[FLASH_LAG]);
        if (!top.host___05Fvalid && !host.empty() && !chance(GAPS) && (top.waiting || !(host.front() & POLITE))) {
            top.host___05Fvalid = 1;
            top.host___05Fpayload = host.front() & ~POLITE;
            if ((host.front() & FIRST_PIXEL) == FIRST_PIXEL) queues[STARTS].push_back(cycle);
            host.pop_front();
        }
        serial();
        camera();
        top.clk = 0;
        settle(0);
        const bool taken = top.host___05Fready, given = top.results___05Fvalid && top.results___05Fready;
        const uint64_t result = top.results___05Fpayload;
        top.clk = 1;
        settle(4000);
        cycle++;
        if (taken) top.host___05Fvalid = 0;
        if (given) queues[RESULTS].push_back(cycle << RESULT_BITS | result);
        return given && result >> 16 == STATUS_FIELD;
    }
};

}  // namespace

extern "C" {

Bench* bench_open(const uint8_t* flash, uint64_t size, uint64_t seed) {
    auto* bench = new Bench;
    bench->flash.bytes.assign(flash, flash + size);
    bench->random.seed(seed + 1);
    return bench;
}

void bench_close(Bench* bench) { delete bench; }

void bench_trace([[maybe_unused]] Bench* bench, [[maybe_unused]] const char* path) {
#if VM_TRACE
    bench->context.traceEverOn(true);
    bench->top.trace(&bench->trace, 99);
    bench->trace.open(path);
#endif
}

void bench_set(Bench* bench, uint64_t setting, uint64_t value) { bench->settings[setting] = value; }

void bench_push(Bench* bench, uint64_t channel, const uint64_t* words, uint64_t count) {
    bench->queues[channel].insert(bench->queues[channel].end(), words, words + count);
}

uint64_t bench_count(Bench* bench, uint64_t channel) { return bench->queues[channel].size(); }

void bench_pull(Bench* bench, uint64_t channel, uint64_t* words) {
    std::copy(bench->queues[channel].begin(), bench->queues[channel].end(), words);
    bench->queues[channel].clear();
}

// Stops early, and returns 1, after a frame's status or, if `until_waiting`, once the core waits for a frame.
uint64_t bench_run(Bench* bench, uint64_t cycles, uint64_t until_waiting) {
    while (cycles--) {
        const bool ended = bench->tick();
        if (until_waiting ? bench->top.waiting : ended) return 1;
    }
    return 0;
}
}
