"""Ctrl-C stops a user's kernel, however it loops."""

SIGNALLED = """
        def signalled(kernel, state):
            def send():
                while not state[0]:
                    time.sleep(0.001)
                signal.raise_signal(signal.SIGINT)

            threading.Thread(target=send).start()
            kernel(state)
"""


def test_ctrl_c_stops_an_endless_loop_and_the_process_goes_on(run_script):
    script = """
        def serial(state):
            state[0] = 1
            while True:
                pass

        def endless_iterations(state):
            for i in parallel(1 << 20):
                state[0] = 1
                while state[1] == 0:
                    pass

        def endless_at_last(state):
            for i in parallel(1 << 20):
                while i == (1 << 20) - 1:
                    state[0] = 1

        def endlessly_many(state):
            for i in parallel(1 << 62):
                state[0] = 1

        def endlessly_repeated(state):
            while True:
                for i in parallel(100):
                    state[0] = 1

        signal.signal(signal.SIGINT, signal.default_int_handler)
        for threads in (1, 3):
            set_num_threads(threads)
            for f in (serial, endless_iterations, endless_at_last, endlessly_many, endlessly_repeated):
                try:
                    signalled(users(f), np.zeros(2, "int64"))
                except KeyboardInterrupt:
                    print(counts_correctly())
    """
    assert run_script(SIGNALLED + script) == ["True"] * 10


def test_a_handler_that_does_not_raise_lets_the_kernel_finish(run_script):
    script = """
        @users
        def wait(state):
            for i in parallel(1 << 16):
                state[0] = 1
                while state[1] == 0:
                    pass
                state[2 + i] = 1

        def handle(*_):
            print(counts_correctly())
            state[1] = 1

        signal.signal(signal.SIGINT, handle)
        for threads in (1, 3):
            set_num_threads(threads)
            state = np.zeros(2 + (1 << 16), "int64")
            signalled(wait, state)
            print(state.all())
    """
    assert run_script(SIGNALLED + script) == ["True"] * 4


def test_ctrl_c_while_the_workers_start_is_not_lost(run_script):
    script = """
        def interrupted(thread):
            threading.Thread.start = start
            raise KeyboardInterrupt

        set_num_threads(3)
        start, threading.Thread.start = threading.Thread.start, interrupted
        try:
            counts_correctly()
        except KeyboardInterrupt:
            print("interrupted", counts_correctly())
    """
    assert run_script(script) == ["interrupted", "True"]
