"""Key-value pairs as Arrow columns: conversion to and from Python objects, key encoding, and scratch files."""
