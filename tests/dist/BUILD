sh_test(
    name = "dist_test",
    srcs = ["dist_test.sh"],
    args = [
        "$(location //:dist)",
        "$(location program.cc)",
        "$(CC)",
    ],
    data = [
        "program.cc",
        "//:dist",
    ],
    toolchains = ["@bazel_tools//tools/cpp:current_cc_toolchain"],
)
