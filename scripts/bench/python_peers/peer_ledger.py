import os

import tool_ledger
import workload

tool = tool_ledger.tool(workload.tool)
write = tool_ledger.tool(workload.write)


def open_store():
    """The first run opens it."""


def job(name, calls, last):
    with tool_ledger.run(name):
        for index in range(calls):
            tool(index, workload.PADDING)
        if last:
            write()


def resume(name, calls):
    with tool_ledger.run(name) as run:
        try:
            for index in range(calls):
                tool(index, workload.PADDING)
            write()
        except tool_ledger.Held:
            workload.report()
            run.interrupt()


def in_tasks(calls):
    import asyncio

    @tool_ledger.tool
    async def async_tool(index, padding):
        return workload.tool(index, padding)

    async def async_job(name):
        async with tool_ledger.run(name):
            for index in range(calls):
                await async_tool(index, workload.PADDING)

    async def all_jobs():
        await asyncio.gather(*(async_job(f"job-{os.getpid()}-{job}") for job in range(workload.JOBS)))

    workload.start_clock()
    asyncio.run(all_jobs())
