// With ORTHANT_PROFILES set, BenchmarkPipeline builds this file into the command.
package main

import (
	"fmt"
	"os"
	"os/signal"
	"runtime/pprof"
	"syscall"
)

// A peer writes its CPU profile until it gets SIGUSR1.
func init() {
	path := os.Getenv("CPU_PROFILE")
	if path == "" {
		return
	}
	os.Unsetenv("CPU_PROFILE") // Its children are the same program.
	file, err := os.Create(path)
	if err == nil {
		err = pprof.StartCPUProfile(file)
	}
	if err != nil {
		panic(err)
	}
	stop := make(chan os.Signal, 1)
	signal.Notify(stop, syscall.SIGUSR1)
	go func() {
		<-stop
		pprof.StopCPUProfile()
		fmt.Println("profiled")
	}()
}
