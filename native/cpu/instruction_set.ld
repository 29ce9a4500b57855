/* Gathers one instruction set's code into a section of its own, with private copies of inline functions. */
FORCE_GROUP_ALLOCATION
SECTIONS { .segops_@name@ : { *(.text .text.*) } }
