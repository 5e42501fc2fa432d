// Routing drawn as a grid: a row for each layer, and a cell for each expert that shows its load
// beside an even share.
#pragma once

#include <ostream>

#include <mx/mx.hpp>

namespace mx::cli {

void PrintHeatMap(const Profile& profile, bool colour, std::ostream& out);
void WriteHeatMapSvg(const Profile& profile, std::ostream& out);

}  // namespace mx::cli
