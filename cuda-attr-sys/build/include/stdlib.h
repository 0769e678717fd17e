/* Stands in for the C library, so that the output is the same on every machine. */
typedef __SIZE_TYPE__ size_t;
