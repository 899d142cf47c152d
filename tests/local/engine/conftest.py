import pytest


@pytest.fixture(autouse=True)
def native_memory(request):
    """Free the models and contexts that a test loads. A worker leaves that to its exit, but tests share a process."""
    if request.config.getoption("--fast"):
        yield
        return
    from tokenwire.local.engine import encoder
    from tokenwire.local.llama import model, mtmd, native

    held = {}

    def track(module, making, free):
        make = getattr(module, making)

        def tracked(*arguments):
            if made := make(*arguments):
                held[made] = free
            return made

        patch.setattr(module, making, tracked)

    with pytest.MonkeyPatch.context() as patch:
        track(model, "load_file", native.llama_model_free)
        track(native, "llama_init_from_model", native.llama_free)
        track(mtmd, "mtmd_init_from_file", mtmd.mtmd_free)
        # Its thread may still be using the projector.
        track(encoder, "ThreadPoolExecutor", lambda thread: thread.shutdown())
        for module, freeing in (native, "llama_free"), (mtmd, "mtmd_free"):
            patch.setattr(module, freeing, lambda handle: held.pop(handle)(handle))
        yield
    for made, free in reversed(held.items()):
        free(made)
