# shellcheck shell=sh
echo '=========='
echo 'Welcome to the chatty image!'
echo '=========='
