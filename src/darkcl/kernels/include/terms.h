// The type in which a matrix product's innermost loop multiplies and adds.
#ifndef TERM
#define TERM float
#endif

typedef VECTOR_OF(TERM) termv;
typedef PASTE(TERM, 4) term4;
