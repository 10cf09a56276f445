/* What libkerf.so exports. The compiler has hidden all of namespace kerf that is not KERF_API, and
   this hides the rest: LLVM, and the standard library's templates. */
{
  global:
    _ZN4kerf*;    /* functions and variables */
    _ZNK4kerf*;   /* const methods */
    _ZT?N4kerf*;  /* type information and vtables */
    kerf_command_line;
  local:
    *;
};
