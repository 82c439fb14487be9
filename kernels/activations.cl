// The activations other than ReLU, each under the name of its class. `numbers` are that class's fields, end to end.
// A kernel is built for one of them, named by ACTIVATION, so that it holds no code for the others.

#define CURVE(name) vec name(vec x, INPUT numbers, int channel)

CURVE(Identity) { return x; }
CURVE(PRelu) { return x < 0.0f ? x * LOAD(numbers + channel) : x; }
CURVE(Clip) { return x < numbers[0] ? (vec)(numbers[0]) : x > numbers[1] ? (vec)(numbers[1]) : x; }
CURVE(HardSwish) { return x * clamp(x * (1.0f / 6) + 0.5f, 0.0f, 1.0f); }
CURVE(Sigmoid) { return 1.0f / (1.0f + exp(-x)); }
CURVE(Swish) { return x / (1.0f + exp(-x)); }
