// An interpreter around Debian's shared libpython, which is built without inlining its allocator.
int Py_BytesMain(int argc, char **argv);

int main(int argc, char **argv)
{
    return Py_BytesMain(argc, argv);
}
