// Orthant turns a pile of mixed machines into one pool, with no server.
// This program holds its flags and printing; the work is done by package node.
package main

import "os"

func main() {
	restartWithSlack(os.Args[1:])
	a := &app{stdin: os.Stdin, stdout: os.Stdout, stderr: os.Stderr}
	os.Exit(a.execute(os.Args[1:]))
}
