#include "cuda/simulator/machine.h"

mx::simulator::Controls* mx_simulator_controls() { return &mx::simulator::TheControls(); }
