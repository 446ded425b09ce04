#!/bin/sh
echo 'image-tool ok'
