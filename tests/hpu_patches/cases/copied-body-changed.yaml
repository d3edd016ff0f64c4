- id: worker-process-kwargs-copy
  change: Upstream added is_driver_worker to the kwargs dict handed to the child process; the plugin's
    re-implementation omits it and the child fails in WorkerProc.__init__.
  since: 0.14.1
  vllm: 0.15.1
  names: make_worker_process
  plugin: |
    from vllm.utils.system_utils import get_mp_context
    from vllm.v1.executor.multiproc_executor import UnreadyWorkerProcHandle, WorkerProc

    class NonDaemonWorkerProc(WorkerProc):
        @staticmethod
        def make_worker_process(vllm_config, local_rank, rank, distributed_init_method, input_shm_handle, shared_worker_lock, **unused):
            ctx = get_mp_context()
            ready, death = ctx.Pipe(duplex=False), ctx.Pipe(duplex=False)
            kwargs = dict(vllm_config=vllm_config, local_rank=local_rank, rank=rank, ready_pipe=ready, death_pipe=death[0],
                          distributed_init_method=distributed_init_method, input_shm_handle=input_shm_handle,
                          shared_worker_lock=shared_worker_lock)
            child = ctx.Process(target=WorkerProc.worker_main, kwargs=kwargs, daemon=False)
            child.start()
            ready[1].close()
            return UnreadyWorkerProcHandle(child, rank, ready[0], death[1])
