#include "cli/entry.h"

int main(int argc, char** argv) { return kerf_command_line(argc, argv); }
