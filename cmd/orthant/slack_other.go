//go:build !linux

package main

func restartWithSlack([]string) {}
