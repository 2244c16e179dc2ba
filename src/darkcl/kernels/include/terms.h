// The type in which a matrix product's innermost loop multiplies and adds. `termv` is a vector of WIDTH of them, and
// `term4` of four.
//
// Macros:
//   TERM  float, unless it has already been defined as half or double.
#ifndef TERM
#define TERM float
#endif

typedef VECTOR_OF(TERM) termv;
typedef PASTE(TERM, 4) term4;
