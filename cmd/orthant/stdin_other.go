//go:build !unix

package main

import "io"

func isSpent(io.Reader) bool { return false }
