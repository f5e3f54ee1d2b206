"""vLLM's command line, with what its V2 runner needs on Triton's interpreter. No installed file is edited.

vLLM's engine process is spawned, so it imports this file too.
"""

import runpy
import sys


def patch():
    import triton.language as tl
    from triton.runtime.interpreter import InterpreterBuilder, InterpreterOptions, interpreter_builder

    # The interpreter gives a comparison its operands' type, and then refuses it as a mask in DFlash2's selector.
    untyped = InterpreterBuilder.binary_op

    def typed(builder, left, right, operation):
        result = untyped(builder, left, right, operation)
        result.dtype = tl.int1 if result.data.dtype == bool else result.dtype
        return result

    InterpreterBuilder.binary_op = typed

    interpreter_builder.options = InterpreterOptions(sanitize_overflow=False)  # its checks double the time

    import vllm.v1.worker.cpu.shm  # noqa: F401 - it must come before the runner's modules
    from vllm.v1.sample.ops import topk_topp_sampler

    # The top-k and top-p kernel does not run on the interpreter, and the compiled operators are too old to have one.
    topk_topp_sampler.HAS_TRITON = False
    topk_topp_sampler.apply_top_k_top_p_cpu = topk_topp_sampler.apply_top_k_top_p_pytorch


def widen_blocks():
    """Only for speed: the interpreter pays for each block, so a row of logits is taken as one."""
    from vllm.platforms import cpu
    from vllm.v1.worker.gpu.sample import gumbel, min_p
    from vllm.v1.worker.gpu.spec_decode import rejection_sampler_utils

    for sizes in getattr(cpu, "_TRITON_CPU_KERNEL_HEURISTICS", {}).values():
        sizes["BLOCK_SIZE"] = 1 << 16
    for launcher in (
        gumbel.apply_temperature,
        gumbel.gumbel_sample,
        min_p.apply_min_p,
        rejection_sampler_utils.rejection_sample,
    ):
        constants = tuple(1 << 16 if each in (1024, 8192) else each for each in launcher.__code__.co_consts)
        launcher.__code__ = launcher.__code__.replace(co_consts=constants)


if __name__ == "__main__" and sys.argv[1].endswith(".py"):  # in place of vLLM's Python
    patch()
    del sys.argv[0]
    runpy.run_path(sys.argv[0], run_name="__main__")
elif __name__ == "__main__":
    from vllm.entrypoints.cli.main import main

    main()
elif __name__ == "__mp_main__":
    patch()
    widen_blocks()
