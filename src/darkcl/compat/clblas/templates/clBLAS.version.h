/* The version of clBLAS whose interface this is. Written by `darkcl clblas`. */
#define clblasVersionMajor @major
#define clblasVersionMinor @minor
#define clblasVersionPatch @patch
